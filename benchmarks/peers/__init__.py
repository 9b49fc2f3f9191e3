"""The same network behind other stream frameworks. They neither adapt nor use transactions, which favours them."""
