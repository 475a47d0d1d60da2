"""Images: checking, decoding and transforming them."""
