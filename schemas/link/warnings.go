package link

// Agents of every protocol put these words in a warning, and control tells by them what kind of problem it is.
const (
	DiskNearlyFull     = "is nearly full"
	HostsNotServed     = "host names are not served"
	MeshCarriesNothing = "the mesh carries nothing"
)
