"""The indicator, which tells the classes that an image shows, and the choice of those to search for."""
