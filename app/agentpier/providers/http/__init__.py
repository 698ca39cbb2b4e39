"""The HTTP/1.1 client for model traffic, on asyncio's transports and httptools' parser."""
