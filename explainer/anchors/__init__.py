"""STL anchors (Chiu, Le Ny and David, 2023), searched on a pool and certified on fresh draws."""
