"""What the commands do, without their printing: choosing cases, generate and verify."""
