"""What a mixture of experts adds to a mixture."""
