"""Commands that parse their arguments, call the library and print."""
