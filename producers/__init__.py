"""Where flows come from: files, live logs and generated traffic."""
