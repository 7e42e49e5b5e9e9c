package state

import "slices"

// SetControls stores the URLs of control's processes, and tells every node if they have changed.
func (s *State) SetControls(urls []string) {
	if slices.Equal(urls, s.Cluster.Controls) {
		return
	}
	s.Cluster.Controls = urls
	s.SetCluster(s.Cluster)
	for name := range s.Nodes {
		s.changes.Nodes = append(s.changes.Nodes, name)
	}
}

// ReadAdminToken gives the admin token as it is stored, encrypted. It is nil if there is none.
func ReadAdminToken(from Source) (sealed []byte, err error) {
	err = each(from, kindToken, func(_ string, token *Token) {
		if token.Sealed != nil {
			sealed = token.Sealed
		}
	})
	return sealed, err
}

// ReadCluster is zero for a new store.
func ReadCluster(from Source) (cluster Cluster, err error) {
	err = each(from, kindCluster, func(_ string, stored *Cluster) { cluster = *stored })
	return cluster, err
}
