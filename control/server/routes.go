package server

import (
	"io/fs"
	"net/http"
	"strings"

	"github.com/zero/zero/schemas"
	"github.com/zero/zero/schemas/api"
	"github.com/zero/zero/schemas/link"
	"github.com/zero/zero/schemas/strict"
	"github.com/zero/zero/schemas/unit"
)

// addRoutes lists every route. Those added with handle need no token: they are public, or check their callers themselves.
func (s *Server) addRoutes() {
	serve(s, api.ListWorkloads, s.listWorkloads)
	serve(s, api.GetWorkload, s.getWorkload)
	serve(s, api.DeleteWorkload, s.deleteWorkload)
	s.guard(api.PlanWorkload.Endpoint, s.planWorkload)
	serve(s, api.PlanRollback, s.planRollback)
	serve(s, api.ApplyWorkload, s.applyWorkload)
	serve(s, api.RestartWorkload, s.restartWorkload)
	serve(s, api.ListRevisions, s.listRevisions)
	serve(s, api.GetRevision, s.getRevision)
	serve(s, api.StartRun, s.startRun)
	serve(s, api.CancelRun, s.cancelRun)

	serve(s, api.ListUnits, s.listUnits)
	serve(s, api.GetUnit, s.getUnit)
	serve(s, api.CreateUnit, s.createUnit)
	serve(s, api.UpdateUnit, s.updateUnit)
	serve(s, api.DeleteUnit, s.deleteUnit)
	serve(s, api.StartUnit, s.startUnit)
	serve(s, api.StopUnit, s.stopUnit)
	serve(s, api.ReleaseUnit, s.releaseUnit)
	serve(s, api.Allocate, s.allocate)
	s.guard(api.ListEvents.Endpoint, s.listEvents)
	serve(s, api.ResumeWebhooks, s.resumeWebhooks)
	s.guard(api.UnitLogs.Endpoint, s.unitLogs)
	s.guard(api.UnitExec.Endpoint, s.unitExec)
	s.guard(api.UnitForward.Endpoint, s.unitForward)

	serve(s, api.ListVolumes, s.listVolumes)
	serve(s, api.GetVolume, s.getVolume)
	serve(s, api.DeleteVolume, s.deleteVolume)
	serve(s, api.SnapshotVolume, s.snapshotVolume)
	serve(s, api.DeleteSnapshot, s.deleteSnapshot)
	serve(s, api.RestoreVolume, s.restoreVolume)
	s.guard(api.ExportVolume.Endpoint, s.exportVolume)
	s.guard(api.ImportVolume.Endpoint, s.importVolume)
	serve(s, api.ListOperations, s.listOperations)
	serve(s, api.GetOperation, s.getOperation)

	serve(s, api.ListNamespaces, s.listNamespaces)
	serve(s, api.CreateNamespace, s.createNamespace)
	serve(s, api.DeleteNamespace, s.deleteNamespace)
	serve(s, api.ListSecrets, s.listSecrets)
	serve(s, api.PutSecret, s.putSecret)
	serve(s, api.DeleteSecret, s.deleteSecret)
	serve(s, api.ListTokens, s.listTokens)
	serve(s, api.CreateToken, s.createToken)
	serve(s, api.RevokeToken, s.revokeToken)
	serve(s, api.ListImages, s.listImages)
	s.guard(api.PushImage.Endpoint, s.pushImage)
	serve(s, api.DeleteImage, s.deleteImage)
	serve(s, api.ListNodes, s.listNodes)
	serve(s, api.GetNode, s.getNode)
	serve(s, api.LabelNode, s.labelNode)
	serve(s, api.DrainNode, s.setDraining(true))
	serve(s, api.UndrainNode, s.setDraining(false))
	serve(s, api.RemoveNode, s.forgetNode)
	serve(s, api.CreateJoinToken, s.createJoinToken)

	serve(s, api.ListControls, s.listControls)
	s.guard(api.CreateBackup.Endpoint, s.createBackup)
	serve(s, api.GetRestore, s.getRestore)
	serve(s, api.ConfirmRestore, s.confirmRestore)

	serve(s, api.ListGrants, s.listGrants)
	serve(s, api.CreateGrant, s.createGrant)
	serve(s, api.AcceptGrant, s.acceptGrant)
	serve(s, api.RevokeGrant, s.revokeGrant)

	s.guard(api.GetMetrics.Endpoint, s.controlMetrics)
	s.guard(api.GetNodeMetrics.Endpoint, s.nodeMetrics)
	serve(s, api.ListMetricTargets, s.listMetricTargets)
	serve(s, api.GetNodeUsage, s.nodeUsage)
	serve(s, api.ListAudit, s.listAudit)

	s.handle(pattern(api.GetSpecSchema.Endpoint), document(schemas.SpecSchema))
	s.handle(pattern(api.GetOpenAPI.Endpoint), document(schemas.OpenAPI))
	s.handle(pattern(api.GetContractSchema.Endpoint), contractSchema)

	s.handle("POST "+link.JoinPath, s.hub.Join)
	s.handle("POST "+link.KeyPath, s.giveKey)
	s.handle("POST "+link.RenewPath, s.hub.Renew)
	s.handle("POST "+link.LeavePath, s.hub.Leave)
	s.handle("DELETE "+link.LeavePath, s.hub.Leave)
	s.handle("GET "+link.SessionPath, s.hub.Session)
	s.handle("GET "+link.CallPath+"{call}", s.hub.DialBack)
	s.handle("/v2/", s.registry(s.Images.Handler(s.hub.MayPull, s.fetchImage)))
	s.handle("/", s.unknownRoute)
}

var errNoRoute = api.Errorf(api.NotFound, "there is no such route; %s lists them", api.GetOpenAPI.Path)

func (s *Server) unknownRoute(w http.ResponseWriter, r *http.Request) error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, matched := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); matched != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		return errNoRoute
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	answer(w, http.StatusMethodNotAllowed,
		api.ErrorBody{Error: api.Errorf(api.Invalid, "this route takes %s", strings.Join(allowed, " or "))})
	return nil
}

func document(content []byte) handler {
	return func(w http.ResponseWriter, _ *http.Request) error {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(content)
		return nil
	}
}

func contractSchema(w http.ResponseWriter, r *http.Request) error {
	content, err := fs.ReadFile(unit.Schemas, r.PathValue("major")+"/"+r.PathValue("file"))
	if err != nil {
		names, _ := fs.Glob(unit.Schemas, "*/*")
		return api.Errorf(api.NotFound, "the contract has no such schema; it has %s", strict.List(names, "and"))
	}
	return document(content)(w, r)
}
