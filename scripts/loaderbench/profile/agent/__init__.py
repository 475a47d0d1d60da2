"""The agent: the code that runs inside the user's script, in their Python, which may be 3.8. It needs only torch.

The agent only records events, and `loaderbench profile` draws the conclusions. Until the watch is over, nothing here
may draw a random number, take a sample, or call code of the user's that the script would not have called.

`startup` is the `sitecustomize`. It calls `hooks` once torch is imported, and `compiling` hides those from
`torch.compile`. `event_log` writes the events, and `protocol` names the files through which requests come. Each folder
says what it holds.

The imports are relative, because the agent is copied under another name.
"""
