package agones

// reply is a message that a method answers with. Its JSON is protobuf's, with the fields' own names and the empty ones written out.
type reply interface{ encode() encoder }

type empty struct{}

func (empty) encode() encoder { return nil }

type gameServer struct {
	ObjectMeta objectMeta `json:"object_meta"`
	Spec       struct {
		Health health `json:"health"`
	} `json:"spec"`
	Status status `json:"status"`
}

func (g *gameServer) encode() encoder {
	return encoder{}.message(1, g.ObjectMeta.encode()).message(2, encoder{}.message(1, g.Spec.Health.encode())).
		message(3, g.Status.encode())
}

type objectMeta struct {
	Name              string            `json:"name"`
	Namespace         string            `json:"namespace"`
	UID               string            `json:"uid"`
	ResourceVersion   string            `json:"resource_version"`
	Generation        int64             `json:"generation,string"`
	CreationTimestamp int64             `json:"creation_timestamp,string"`
	DeletionTimestamp int64             `json:"deletion_timestamp,string"`
	Annotations       map[string]string `json:"annotations"`
	Labels            map[string]string `json:"labels"`
}

func (m *objectMeta) encode() encoder {
	e := encoder{}.text(1, m.Name).text(2, m.Namespace).text(3, m.UID).text(4, m.ResourceVersion).
		number(5, m.Generation).number(6, m.CreationTimestamp).number(7, m.DeletionTimestamp)
	return encodeMap(encodeMap(e, 8, m.Annotations, encodeText), 9, m.Labels, encodeText)
}

type health struct {
	Disabled            bool `json:"disabled"`
	PeriodSeconds       int  `json:"period_seconds"`
	FailureThreshold    int  `json:"failure_threshold"`
	InitialDelaySeconds int  `json:"initial_delay_seconds"`
}

func (h health) encode() (e encoder) {
	if h.Disabled {
		e = e.number(1, 1)
	}
	return e.number(2, int64(h.PeriodSeconds)).number(3, int64(h.FailureThreshold)).number(4, int64(h.InitialDelaySeconds))
}

type status struct {
	State     string    `json:"state"`
	Address   string    `json:"address"`
	Addresses []address `json:"addresses"`
	Ports     []port    `json:"ports"`
	// Players belongs to the alpha SDK, and is always null.
	Players  *empty                   `json:"players"`
	Counters map[string]counterStatus `json:"counters"`
	Lists    map[string]listStatus    `json:"lists"`
}

func (s *status) encode() encoder {
	e := encoder{}.text(1, s.State).text(2, s.Address)
	for _, p := range s.Ports {
		e = e.message(3, encoder{}.text(1, p.Name).number(2, int64(p.Port)))
	}
	e = encodeMap(e, 5, s.Counters, func(c counterStatus) encoder { return encoder{}.number(1, c.Count).number(2, c.Capacity) })
	e = encodeMap(e, 6, s.Lists, func(l listStatus) encoder { return encoder{}.number(1, l.Capacity).texts(2, l.Values) })
	for _, a := range s.Addresses {
		e = e.message(7, encoder{}.text(1, a.Type).text(2, a.Address))
	}
	return e
}

type address struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

type port struct {
	Name string `json:"name"`
	Port int    `json:"port"`
}

type counterStatus struct {
	Count    int64 `json:"count,string"`
	Capacity int64 `json:"capacity,string"`
}

type listStatus struct {
	Capacity int64    `json:"capacity,string"`
	Values   []string `json:"values"`
}

type counter struct {
	Name string `json:"name"`
	counterStatus
}

func (c counter) encode() encoder {
	return encoder{}.text(1, c.Name).number(2, c.Count).number(3, c.Capacity)
}

type list struct {
	Name string `json:"name"`
	listStatus
}

func (l list) encode() encoder {
	return encoder{}.text(1, l.Name).number(2, l.Capacity).texts(3, l.Values)
}
