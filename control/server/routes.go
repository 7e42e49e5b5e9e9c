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

// addRoutes lists every route, with its permission.
func (s *Server) addRoutes() {
	serve(s, api.ListWorkloads, administer, s.listWorkloads)
	serve(s, api.GetWorkload, administer, s.getWorkload)
	serve(s, api.DeleteWorkload, administer, s.deleteWorkload)
	s.guard(api.PlanWorkload.Endpoint, administer, s.planWorkload)
	serve(s, api.PlanRollback, administer, s.planRollback)
	serve(s, api.ApplyWorkload, administer, s.applyWorkload)
	serve(s, api.PlanSet, administer, s.planSet)
	serve(s, api.ApplySet, administer, s.applySet)
	serve(s, api.RestartWorkload, administer, s.restartWorkload)
	serve(s, api.SuspendWorkload, administer, s.suspendWorkload)
	serve(s, api.ResumeWorkload, administer, s.resumeWorkload)
	serve(s, api.ListRevisions, administer, s.listRevisions)
	serve(s, api.GetRevision, administer, s.getRevision)
	serve(s, api.StartRun, administer, s.startRun)
	serve(s, api.CancelRun, administer, s.cancelRun)

	serve(s, api.ListUnits, manageUnits, s.listUnits)
	serve(s, api.GetUnit, manageUnits, s.getUnit)
	serve(s, api.CreateUnit, manageUnits, s.createUnit)
	serve(s, api.UpdateUnit, manageUnits, s.patchUnit)
	serve(s, api.DeleteUnit, manageUnits, s.deleteUnit)
	serve(s, api.StartUnit, manageUnits, s.startUnit)
	serve(s, api.StopUnit, manageUnits, s.stopUnit)
	serve(s, api.ReleaseUnit, manageUnits, s.releaseUnit)
	serve(s, api.Allocate, manageUnits, s.allocate)
	s.guard(api.ListEvents.Endpoint, manageUnits, s.listEvents)
	serve(s, api.ResumeWebhooks, administer, s.resumeWebhooks)
	serve(s, api.ListLogSources, administer, s.listLogSources)
	s.guard(api.ReadLogs.Endpoint, administer, s.readLogs)
	s.guard(api.UnitLogs.Endpoint, administer, s.unitLogs)
	s.guard(api.UnitExec.Endpoint, administer, s.unitExec)
	s.guard(api.UnitDebug.Endpoint, administer, s.unitDebug)
	s.guard(api.UnitForward.Endpoint, administer, s.unitForward)

	serve(s, api.ListVolumes, administer, s.listVolumes)
	serve(s, api.GetVolume, administer, s.getVolume)
	serve(s, api.DeleteVolume, administer, s.deleteVolume)
	serve(s, api.SnapshotVolume, administer, s.snapshotVolume)
	serve(s, api.DeleteSnapshot, administer, s.deleteSnapshot)
	serve(s, api.RestoreVolume, administer, s.restoreVolume)
	s.guard(api.ExportVolume.Endpoint, administer, s.exportVolume)
	s.guard(api.ImportVolume.Endpoint, administer, s.importVolume)
	serve(s, api.ListOperations, administer, s.listOperations)
	serve(s, api.GetOperation, administer, s.getOperation)

	serve(s, api.ListNamespaces, administer, s.listNamespaces)
	serve(s, api.CreateNamespace, administer, s.createNamespace)
	serve(s, api.DeleteNamespace, administer, s.deleteNamespace)
	serve(s, api.ListSecrets, administer, s.listSecrets)
	serve(s, api.PutSecret, administer, s.putSecret)
	serve(s, api.PlanSecret, administer, s.planSecret)
	serve(s, api.DeleteSecret, administer, s.deleteSecret)
	serve(s, api.WhoAmI, anyToken, s.whoAmI)
	serve(s, api.ListTokens, administer, s.listTokens)
	serve(s, api.CreateToken, administer, s.createToken)
	serve(s, api.RevokeToken, administer, s.revokeToken)
	serve(s, api.ListImages, administer, s.listImages)
	s.guard(api.PushImage.Endpoint, administer, s.pushImage)
	serve(s, api.DeleteImage, administer, s.deleteImage)
	serve(s, api.ListNodes, administer, s.listNodes)
	serve(s, api.GetNode, administer, s.getNode)
	serve(s, api.LabelNode, administer, s.labelNode)
	serve(s, api.DrainNode, administer, s.setDraining(true))
	serve(s, api.UndrainNode, administer, s.setDraining(false))
	serve(s, api.RemoveNode, administer, s.forgetNode)
	serve(s, api.CreateJoinToken, administer, s.createJoinToken)

	serve(s, api.ListControls, administer, s.listControls)
	s.guard(api.CreateBackup.Endpoint, administer, s.createBackup)
	serve(s, api.GetRestore, administer, s.getRestore)
	serve(s, api.ConfirmRestore, administer, s.confirmRestore)

	serve(s, api.ListGrants, administer, s.listGrants)
	serve(s, api.CreateGrant, administer, s.createGrant)
	serve(s, api.AcceptGrant, administer, s.acceptGrant)
	serve(s, api.RevokeGrant, administer, s.revokeGrant)

	serve(s, api.ListCertificates, administer, s.listCertificates)
	serve(s, api.RetryCertificate, administer, s.retryCertificate)
	serve(s, api.GetClusterCA, administer, s.getClusterCA)
	serve(s, api.GetACME, administer, s.getACME)
	serve(s, api.UpdateACME, administer, s.updateACME)

	serve(s, api.ListProblems, administer, s.listProblems)
	serve(s, api.GetAlerts, administer, s.getAlerts)
	serve(s, api.SetAlerts, administer, s.setAlerts)
	serve(s, api.RemoveAlerts, administer, s.removeAlerts)
	serve(s, api.TestAlerts, administer, s.testAlerts)

	s.guard(api.GetMetrics.Endpoint, readMetrics, s.controlMetrics)
	s.guard(api.GetNodeMetrics.Endpoint, readMetrics, s.nodeMetrics)
	serve(s, api.ListMetricTargets, readMetrics, s.listMetricTargets)
	serve(s, api.GetNodeUsage, administer, s.nodeUsage)
	serve(s, api.ListAudit, administer, s.listAudit)
	s.guard(api.ListChanges.Endpoint, administer, s.listChanges)

	s.handle(pattern(api.GetSpecSchema.Endpoint), public, document(schemas.SpecSchema))
	s.handle(pattern(api.GetOpenAPI.Endpoint), public, document(schemas.OpenAPI))
	s.handle(pattern(api.GetContractSchema.Endpoint), public, contractSchema)

	s.handle("POST "+link.JoinPath, ownCredential, s.Hub.Join)
	s.handle("POST "+link.KeyPath, ownCredential, s.giveKey)
	s.handle("POST "+link.RenewPath, ownCredential, s.Hub.Renew)
	s.handle("POST "+link.LeavePath, ownCredential, s.Hub.Leave)
	s.handle("DELETE "+link.LeavePath, ownCredential, s.Hub.Leave)
	s.handle("GET "+link.SessionPath, ownCredential, s.Hub.Session)
	s.handle("GET "+link.CallPath+"{call}", ownCredential, s.Hub.DialBack)
	s.handle("/v2/", ownCredential, s.registry(s.Images.Handler(s.Hub.MayPull, s.fetchImage)))
	s.handle("/", public, s.unknownRoute)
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
