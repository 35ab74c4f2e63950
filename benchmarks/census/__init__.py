"""The ops that kernel projects ship, each as a plain torch reference."""
