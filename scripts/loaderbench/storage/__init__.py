"""S3: the embedded server, the shaped link in front of it, and users' own buckets."""
