"""What a valid policy may still get wrong."""
