"""What every library is given and gives back: a request, and the batches of each epoch."""
