"""The types that cross between processes and files. The standard library only, as every env imports them."""
