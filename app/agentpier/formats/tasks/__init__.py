"""Speech, images, reranking, moderation and plain completions, from clients and to providers."""
