"""What the commands do, without their printing."""
