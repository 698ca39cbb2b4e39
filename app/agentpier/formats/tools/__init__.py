"""Fits tools to the vendor that gets them, and gives their calls back as the client knows them."""
