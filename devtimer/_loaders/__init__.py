"""What happens inside a data loader, and in its worker processes."""
