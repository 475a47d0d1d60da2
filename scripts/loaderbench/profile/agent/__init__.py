"""What runs inside the user's script, in their Python, which may be 3.8. It needs nothing but torch.

It only writes down what happens. `loaderbench profile` draws the conclusions. Until the watch is over, nothing here may
draw a random number, take a sample, or call code of the user's that the script would not have called.
"""
