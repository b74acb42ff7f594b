"""What an author sees: Plugin, Device, Edits and the errors. It imports nothing else of Hardpoint."""
