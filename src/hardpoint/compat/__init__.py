"""Other plugins' flags and files, translated into plugins of ours."""
