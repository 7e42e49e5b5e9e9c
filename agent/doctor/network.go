package doctor

// Network is
type Network struct{}

func (f *Findings) examineNetwork(Network) {}
