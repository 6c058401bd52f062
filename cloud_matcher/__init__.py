"""The centre: it enrols people, decides who is at a door, and keeps the record."""
