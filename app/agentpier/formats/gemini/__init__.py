"""Gemini's `generateContent` and `batchEmbedContents`, towards an upstream."""

FORMAT = "gemini"
