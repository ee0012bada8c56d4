"""The referee of a research loop: it trains a challenger against the champion, and keeps only what is real."""
