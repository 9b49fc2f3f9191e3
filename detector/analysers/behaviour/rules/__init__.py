"""One module for each rule. Every `Rule` that is defined here runs; there is no list to add it to."""
