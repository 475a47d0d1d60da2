"""Images, text, audio and video. Each has a folder with its decoding, its transforms and its batches."""
