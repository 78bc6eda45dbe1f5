"""What all functions share: specs, validators, common arguments, loading, fitting and output."""
