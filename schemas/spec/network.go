package spec

// Public opens a port to clients outside the cluster. It has one of http, port and per_unit.
type Public struct {
	// HTTP serves the port under host names, with HTTPS.
	HTTP *PublicHTTP `json:"http,omitzero"`
	// Port is opened on every node and balanced over the ready units, the node's own first.
	Port int `json:"port,omitzero" jsonschema:"maximum=65535"`
	// PerUnit leases each unit a port of its own on its node.
	PerUnit bool `json:"per_unit,omitzero"`
	// SamePortAs names a per_unit entry of the other protocol, whose leased port this entry shares.
	SamePortAs string `json:"same_port_as,omitzero"`
}

// Connect is something that a pod may reach. It has one of workload, internet, host, cidr and grant.
type Connect struct {
	// Workload is reached by its name, and one of its units by KEY.WORKLOAD.
	Workload string `json:"workload,omitzero"`
	// Namespace holds the workload, whose port must then name this one in from. Default: this workload's own.
	Namespace string `json:"namespace,omitzero"`
	// Port is the name or number of one of the workload's listens. Default: all that it listens on.
	Port PortRef `json:"port,omitzero"`
	// As lists further names under which the pod resolves the workload. They may hold underscores and dots, and case does not count.
	As []string `json:"as,omitempty" jsonschema:"maxItems=64"`
	// Internet is every public address but those of the cluster's nodes.
	Internet bool `json:"internet,omitzero"`
	// Host is a name on the internet, such as pypi.org, or *.example.com for all names beneath one.
	Host string `json:"host,omitzero" jsonschema:"maxLength=253"`
	// CIDR is a range of IPv4 addresses outside the cluster, such as 192.168.1.0/24.
	CIDR string `json:"cidr,omitzero" jsonschema:"maxLength=64"`
	// Ports narrows internet, host or cidr. Default: every port and protocol.
	Ports []Port `json:"ports,omitempty" jsonschema:"minItems=1,maxItems=64"`
	// Grant is the name under which another cluster's grant was accepted. The pod dials that name.
	Grant string `json:"grant,omitzero"`
}

// Port is a port number with its protocol.
type Port struct {
	// Port is the number.
	Port int `json:"port" jsonschema:"minimum=1,maximum=65535"`
	// Protocol is tcp or udp. Default: tcp.
	Protocol Protocol `json:"protocol,omitzero"`
}

// Caller is a workload of another namespace.
type Caller struct {
	// Namespace holds the workload.
	Namespace string `json:"namespace"`
	// Workload is its name.
	Workload string `json:"workload"`
}
