package zero

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// specRequirements maps each requirement on specs and revisions, in the order that they are stated, to the tests that show it.
var specRequirements = []struct{ requirement, tests string }{
	{"a spec describes one deployable workload, as data", "control.TestServiceFromApplyToDelete"},
	{"JSON is the form at rest and on the wire", "control.TestPlanningAStoredSpecShowsNoChange"},
	{"other formats are converted by the user's tools", "schemas/strict.TestUnreadableDocuments"},
	{"nothing in a spec is expanded", "conformance/e2e.TestAPodIsConfined"},
	{"defaults are stored, and visible in the plan", "control.TestPlanWritesEveryDefaultAndChangesNothing"},
	{"the API's JSON is strict", "schemas/api.TestEveryRequestHasAStrictSchema control.TestBadRequestsAnswerInTheErrorShape"},
	{"repeated keys and unknown fields are errors", "schemas/strict.TestEveryFaultIsListedAndLocated"},
	{"one versioned schema is the judge", "schemas/internal/generate.TestCommittedFilesMatchTheTypes schemas/spec.TestRules"},
	{"an error has its field, rule and allowed values", "schemas/strict.TestEveryFaultIsListedAndLocated control.TestPlanListsAllFaultsAtOnce"},
	{"name, kind and statefulness never change", "control.TestWhatIsFixedForLifeCannotChange"},
	{"there are four kinds", "control.TestServiceFromApplyToDelete conformance/e2e.TestJobsRetryAndTimeOut conformance/e2e.TestACronJobRunsOnItsMinute conformance/e2e.TestADaemonSeesItsNode"},
	{"any change to the pod is a new revision", "conformance/e2e.TestARolloutStallsOnABadRevisionAndARollbackMendsIt control.TestFilesAloneChangeInPlace"},
	{"a revision has init, sidecar and main containers", "conformance/e2e.TestContainersStartInOrderAndStopInReverse"},
	{"… their image, arguments, variables, user and limits", "conformance/e2e.TestRedisRunsAsItsImagesUser conformance/e2e.TestAPodIsConfined"},
	{"… their probes and how they stop", "conformance/e2e.TestContainersStartInOrderAndStopInReverse conformance/e2e.TestALivenessFailureRestartsAndAForcedKillSaysWhy"},
	{"… the ports that the pod listens on", "control.TestServiceFromApplyToDelete"},
	{"… what it connects to", "conformance/e2e.TestTheNetworkOfThreeNodes"},
	{"… files, scratch and the reaction to changed files", "conformance/e2e.TestEachReactionToAChangeOfFiles conformance/e2e.TestAPodIsConfined"},
	{"… where volumes are mounted", "conformance/e2e.TestVolumesOutliveAllButTheirDeletion"},
	{"… secret versions and the restart policy", "conformance/e2e.TestSecretsReachThePodAndNoDisk agent/pod.TestResults control.TestEndedServicePods"},
	{"replicas, spread and rollout are settings", "control.TestLabelsSpreadAndDaemons control/reconcile.TestRolloutsKeepTheirBoundsAndConverge"},
	{"so are a cron job's schedule and concurrency", "control/reconcile.TestScheduleThroughAClockChange control/reconcile.TestConcurrencyPolicies"},
	{"settings restart nothing, and outlast a rollback", "control.TestRollbackIsANewRevisionAndLeavesSettings control.TestServiceFromApplyToDelete"},
	{"a pod's address and host user are assigned, not written", "conformance/e2e.TestNginxRunsWithHostIDsOfItsOwnAndLeavesNothing"},
	{"so is which volume it gets", "control.TestVolumesGoWhereThereIsDiskAndTieTheirUnits"},
	{"planning pins tags and secrets, stores the pins and shows them", "control.TestTagMovedAndSecretRotatedAfterThePlan conformance/e2e.TestImagesArePulledFromARegistryAndCollected"},
	{"people define workloads, secrets, namespaces and node labels", "control.TestSecretsInUseStay control.TestNamespacesKeepThingsApart conformance/e2e.TestLabellingANodeGivesItADaemon"},
	{"… and cross-cluster grants", "conformance/e2e.TestAGrantLetsOneWorkloadOfAnotherClusterReachOnePort"},
	{"volumes come from a spec, are listed apart, and go only when asked", "conformance/e2e.TestVolumesOutliveAllButTheirDeletion"},
	{"there are no roles, and nothing extends the API", "control.TestEveryRouteIsServedAndNeedsAToken schemas/spec.TestRules"},
	{"revisions are kept and never change", "control.TestRestartOfControlKeepsEverything control.TestRollbackIsANewRevisionAndLeavesSettings"},
	{"a rollback is a new revision that names its source", "control.TestRollbackIsANewRevisionAndLeavesSettings control.TestARollbackCannotNameAFalseSource"},
	{"a rollback leaves data alone", "conformance/e2e.TestPostgresKeepsEveryCommittedRow"},
	{"a restore is its own action, confirmed and recorded", "conformance/e2e.TestRestoresAndImportsKeepWhatTheyReplace"},
	{"an apply names the revision that it expects", "control.TestAnApplyNamesWhatItExpects control.TestCountersNeverGoBack"},
	{"of two writers from one revision, the second is told the first's", "control.TestFiftyWritersHaveOneWinner"},
	{"an apply is accepted; readiness is seen apart", "control.TestServiceFromApplyToDelete"},
}

func TestEveryRequirementOnSpecsHasItsTest(t *testing.T) {
	for _, row := range specRequirements {
		requireTests(t, row.requirement, row.tests)
	}
}

func requireTests(t *testing.T, subject, tests string) {
	for test := range strings.FieldsSeq(tests) {
		if !hasTest(t, test) {
			t.Errorf("%s: there is no %s", subject, test)
		}
	}
}

// hasTest looks for FOLDER.NAME.
func hasTest(t *testing.T, test string) bool {
	dir, name, _ := strings.Cut(test, ".")
	files, _ := filepath.Glob(dir + "/*_test.go")
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		if strings.Contains(string(source), "\nfunc "+name+"(") {
			return true
		}
	}
	return false
}
