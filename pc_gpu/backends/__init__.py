"""Back ends answer batches of conditional-independence tests."""
