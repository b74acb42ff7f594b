"""Written by `make proto` from ../protos."""
