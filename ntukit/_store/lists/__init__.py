"""The lists with which a user chooses or excludes videos."""
