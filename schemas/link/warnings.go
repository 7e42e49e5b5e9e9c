package link

// Agents of every protocol put these words in a warning, and control tells by them what kind of problem it is.
const (
	DiskNearlyFull     = "is nearly full"
	MeshCarriesNothing = "the mesh carries nothing"
)
