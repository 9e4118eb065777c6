"""Networks that turn images into features, and the frozen wrapper around them."""
