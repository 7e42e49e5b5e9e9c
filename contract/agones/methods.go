package agones

import "context"

// call runs a method that answers once. It is given a function that reads the request.
type call func(ctx context.Context, read func(request) error) (reply, error)

// method is one that answers once. Health and WatchGameServer are streams, and each protocol has its own code for them.
type method struct {
	name string
	// route is REST's method and path, with {name} for that of a counter or list.
	route string
	// beta methods are also served under the beta SDK's names, which were their only ones before Agones made them stable.
	beta bool
	call call
}

func (b *bridge) methods() []method {
	return []method{
		{"Ready", "POST /ready", false, unary(b.ready)},
		{"Allocate", "POST /allocate", false, unary(b.allocate)},
		{"Reserve", "POST /reserve", false, unary(b.reserve)},
		{"Shutdown", "POST /shutdown", false, unary(b.shutdown)},
		{"GetGameServer", "GET /gameserver", false, unary(b.getGameServer)},
		{"SetLabel", "PUT /metadata/label", false, unary(b.setLabel)},
		{"SetAnnotation", "PUT /metadata/annotation", false, unary(b.setAnnotation)},
		{"GetCounter", "GET /counters/{name}", true, unary(b.getCounter)},
		{"UpdateCounter", "PATCH /counters/{name}", true, unary(b.updateCounter)},
		{"GetList", "GET /lists/{name}", true, unary(b.getList)},
		{"UpdateList", "PATCH /lists/{name}", true, unary(b.updateList)},
		{"AddListValue", "POST /lists/{name}:addValue", true, unary(b.addListValue)},
		{"RemoveListValue", "POST /lists/{name}:removeValue", true, unary(b.removeListValue)},
	}
}

func unary[In any, Pointer interface {
	*In
	request
}, Out reply](do func(context.Context, In) (Out, error)) call {
	return func(ctx context.Context, read func(request) error) (reply, error) {
		var in In
		if err := read(Pointer(&in)); err != nil {
			return nil, err
		}
		return do(ctx, in)
	}
}
