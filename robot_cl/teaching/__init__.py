"""Lets a teacher correct a running policy, by intervening and by answering its questions."""
