"""Tables in and out: files, frames and databases."""
