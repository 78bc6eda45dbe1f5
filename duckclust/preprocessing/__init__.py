"""Column typing, and the transforms that turn raw rows into points."""
