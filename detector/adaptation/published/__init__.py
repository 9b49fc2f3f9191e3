"""Published methods of test-time adaptation. All were made for images, and each says how it departs for flows."""
