"""Gemini's `generateContent` and `batchEmbedContents`, from clients and to upstreams."""

FORMAT = "gemini"
