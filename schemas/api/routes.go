package api

import (
	"net/http"
	"reflect"

	"github.com/zero/zero/schemas/spec"
)

// Endpoint describes a route. The server, the client and the OpenAPI file all follow it.
type Endpoint struct {
	Name    string
	Method  string
	Path    string // with {parameters}, as http.ServeMux reads them
	Status  int
	Summary string
	Query   []Parameter
	In, Out reflect.Type
}

// Parameter is a query parameter.
type Parameter struct{ Name, Description string }

// Route is an endpoint with the types of its request and its answer.
type Route[In, Out any] struct{ Endpoint }

// Bodies that are not one JSON value of a type of this package.
type (
	// None is no body.
	None struct{}
	// Archive is a tar file.
	Archive struct{}
	// Document is a JSON Schema or OpenAPI file.
	Document struct{}
	// LogLines is one LogLine a line.
	LogLines struct{}
	// LogChunks is one LogChunk a line.
	LogChunks struct{}
	// Stream is a WebSocket whose messages start with a Channel.
	Stream struct{}
)

// Endpoints lists every route.
var Endpoints []Endpoint

func route[In, Out any](name, method, path string, status int, summary string, query ...Parameter) Route[In, Out] {
	endpoint := Endpoint{name, method, path, status, summary, query, reflect.TypeFor[In](), reflect.TypeFor[Out]()}
	Endpoints = append(Endpoints, endpoint)
	return Route[In, Out]{endpoint}
}

const (
	get, post, put, del = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete
	patch               = http.MethodPatch

	namespacePath = "/v1/namespaces/{namespace}"
	workloadPath  = namespacePath + "/workloads/{name}"
	unitPath      = workloadPath + "/units/{key}"
	secretPath    = namespacePath + "/secrets/{name}"
	nodePath      = "/v1/nodes/{name}"
)

var (
	after     = Parameter{"after", "Wait, 30 seconds at most, until the workload's version is another than this."}
	container = Parameter{"container", "The container. Default: the first main one."}

	archiveName = Parameter{"name", "The name of the archive's one image. Default: the name in the archive."}
	imageName   = Parameter{"name", "The image's name."}
)

// The routes of workloads.
var (
	ListWorkloads   = route[None, Workloads]("listWorkloads", get, namespacePath+"/workloads", 200, "List workloads.", paged()...)
	GetWorkload     = route[None, Workload]("getWorkload", get, workloadPath, 200, "Get a workload's spec and status.", after)
	DeleteWorkload  = route[None, None]("deleteWorkload", del, workloadPath, 202, "Stop a workload's pods, then remove it.", drainTimeout)
	PlanWorkload    = route[spec.Spec, Plan]("planWorkload", post, workloadPath+"/plan", 200, "Show what a spec would change.")
	PlanRollback    = route[Rollback, Plan]("planRollback", post, workloadPath+"/rollback-plan", 200, "Plan from an earlier revision.")
	ApplyWorkload   = route[Apply, Applied]("applyWorkload", post, workloadPath+"/apply", 202, "Store a planned spec.")
	RestartWorkload = route[None, Restarted]("restartWorkload", post, workloadPath+"/restart", 202, "Replace every pod, as a rollout does.")
	ListRevisions   = route[None, Revisions]("listRevisions", get, workloadPath+"/revisions", 200, "List revisions.", paged()...)
	GetRevision     = route[None, Revision]("getRevision", get, workloadPath+"/revisions/{revision}", 200,
		"Get a revision with its content.", Parameter{"against", "Also list its differences from this revision."})
	SuspendWorkload = route[Suspend, WorkloadSummary]("suspendWorkload", post, workloadPath+"/suspend", 202,
		"Stop a workload's pods, or a cron job's schedule, until it is resumed.")
	ResumeWorkload = route[None, WorkloadSummary]("resumeWorkload", post, workloadPath+"/resume", 202, "End a workload's suspension.")
	StartRun       = route[NewRun, Unit]("startRun", post, workloadPath+"/runs", 202, "Run a job or cron job now.")
	CancelRun      = route[None, Unit]("cancelRun", post, workloadPath+"/runs/{key}/cancel", 202,
		"Stop a run, which fails and is not retried.")
)

// The routes of units.
var (
	ListUnits = route[None, Units]("listUnits", get, workloadPath+"/units", 200, "List units.", paged(after, labelFilter)...)
	GetUnit   = route[None, Unit]("getUnit", get, unitPath, 200, "Get a unit.")
	UnitLogs  = route[None, LogLines]("unitLogs", get, unitPath+"/logs", 200, "Read the log of a container of the unit's pod.", container,
		Parameter{"tail", "Start this many lines from the end. Default: all that is kept."},
		Parameter{"follow", "If true, go on until the pod ends."})
	UnitExec  = route[None, Stream]("unitExec", get, unitPath+"/exec", 101, "Run a command in a container.", commandParameters()...)
	UnitDebug = route[None, Stream]("unitDebug", get, unitPath+"/debug", 101,
		"Run a command, or by default a shell, beside a container, with its processes, network and files in view.", commandParameters(
			Parameter{"image", "The image that holds the tools. By default they are copies of the node's own."},
			Parameter{"pull_secret", "The secret that holds the login for the image's registry."})...)
	UnitForward = route[None, Stream]("unitForward", get, unitPath+"/forward", 101, "Connect to a TCP port of the unit's pod.",
		Parameter{"port", "A name from listens, or a number."})
)

// The routes of everything else that people define.
var (
	ListNamespaces  = route[None, Namespaces]("listNamespaces", get, "/v1/namespaces", 200, "List namespaces.", paged()...)
	CreateNamespace = route[NewNamespace, Namespace]("createNamespace", post, "/v1/namespaces", 201, "Create a namespace.")
	DeleteNamespace = route[None, None]("deleteNamespace", del, namespacePath, 204, "Delete an empty namespace.")

	ListSecrets = route[None, Secrets]("listSecrets", get, namespacePath+"/secrets", 200,
		"List secrets, without their values.", paged()...)
	PutSecret  = route[SecretValue, Secret]("putSecret", put, secretPath, 200, "Store a new version of a secret.")
	PlanSecret = route[None, SetPlan]("planSecret", post, secretPath+"/rollout-plan", 200,
		"Plan, as a set, the move of every workload that pins an older version to the current one.")
	DeleteSecret = route[None, None]("deleteSecret", del, secretPath, 204, "Delete a secret that is not in use.",
		Parameter{"version", "Delete this version alone."})

	ListTokens  = route[None, Tokens]("listTokens", get, "/v1/tokens", 200, "List API tokens and join tokens.", paged()...)
	CreateToken = route[NewToken, Token]("createToken", post, "/v1/tokens", 201, "Create an API token.")
	RevokeToken = route[None, None]("revokeToken", del, "/v1/tokens/{name}", 204, "Revoke an API token or a join token.")

	ListImages = route[None, Images]("listImages", get, "/v1/images", 200, "List the cluster's pushed images.", paged()...)
	PushImage  = route[Archive, Images]("pushImage", post, "/v1/images", 201,
		"Push an OCI or docker save archive, for every namespace to run.", archiveName)
	DeleteImage = route[None, None]("deleteImage", del, "/v1/images", 204, "Remove a name of one of the cluster's images.", imageName)

	ListNamespaceImages = route[None, Images]("listNamespaceImages", get, namespacePath+"/images", 200,
		"List a namespace's own pushed images.", paged()...)
	PushNamespaceImage = route[Archive, Images]("pushNamespaceImage", post, namespacePath+"/images", 201,
		"Push an OCI or docker save archive, for this namespace alone.", archiveName)
	DeleteNamespaceImage = route[None, None]("deleteNamespaceImage", del, namespacePath+"/images", 204,
		"Remove a name of one of a namespace's images.", imageName)

	ListNodes = route[None, Nodes]("listNodes", get, "/v1/nodes", 200, "List nodes.", paged(labelFilter)...)
	GetNode   = route[None, Node]("getNode", get, nodePath, 200, "Get a node.")
	LabelNode = route[NodeLabels, Node]("labelNode", post, nodePath+"/labels", 200,
		"Set and remove labels of a node, and leave its others.")
	DrainNode       = route[None, Node]("drainNode", post, nodePath+"/drain", 202, "Move a node's pods off it, and give it no more.")
	UndrainNode     = route[None, Node]("undrainNode", post, nodePath+"/undrain", 200, "Let a node take pods again.")
	RemoveNode      = route[ForgetNode, None]("forgetNode", post, nodePath+"/forget", 204, "Revoke a node's keys, and release its units.")
	CreateJoinToken = route[NewJoinToken, JoinToken]("createJoinToken", post, "/v1/join-tokens", 201,
		"Create a token with which nodes join.")
)

// The routes that need no token, so that editors can read them.
var (
	GetSpecSchema = route[None, Document]("getSpecSchema", get, "/v1/schemas/spec.schema.json", 200, "Get the JSON Schema of a spec.")
	GetOpenAPI    = route[None, Document]("getOpenAPI", get, "/v1/openapi.json", 200, "Get this API's OpenAPI file.")
)

// commandParameters are those of a route that runs a command.
func commandParameters(more ...Parameter) []Parameter {
	return append([]Parameter{
		container,
		{"command", "The program, then each argument: repeat the parameter."},
		{"stdin", "If true, the command has standard input."},
		{"terminal", "If true, the command has a terminal."},
		{"columns", "The terminal's first width."},
		{"rows", "The terminal's first height."},
	}, more...)
}
