"""The kinds of text that may move unasked, the objections to a move, and every word list."""
