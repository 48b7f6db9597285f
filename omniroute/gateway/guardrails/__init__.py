"""What the owner can have checked or changed on the way to a model and back."""
