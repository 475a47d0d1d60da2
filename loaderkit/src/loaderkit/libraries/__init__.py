"""One module or folder for each library. loaderbench's docs/extending.md describes what each defines."""
