"""The formats of scanners and of meshes."""
