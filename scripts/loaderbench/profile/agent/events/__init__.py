"""The events that the agent records, by subject. They import no torch, as `loaderbench profile` reads them too."""
