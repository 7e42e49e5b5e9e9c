package zero

import "testing"

// contractRequirements maps each requirement of the unit contract to the tests that show it.
var contractRequirements = map[string]string{
	"every variable, file and signal, for any user":                "conformance/e2e.TestEveryVariableFileAndSignal",
	"a workload without policy or principal runs unchanged":        "conformance/e2e.TestEveryVariableFileAndSignal",
	"files are written atomically, and change live":                "contract/dir.TestAnAllocationShowsOnlyBesideItsUserData conformance/e2e.TestTheSuitePassesOnOneNodeAndLeavesNothing",
	"a principal has a rotated token and ZAROZ_API_URL":            "conformance/e2e.TestAPrincipalManagesItsWorkloadsAndNothingElse conformance/e2e.TestAPrincipalsTokenIsReplacedByOneThatWorks",
	"nine schemas describe the files, the socket and events":       "schemas/unit.TestEachSchemaTakesWhatItShouldAndNoMore",
	"within a major, changes only add":                             "schemas/unit.TestV1OnlyGrows schemas/unit.TestWhatCountsAsAdditive",
	"consumers ignore what they do not know":                       "contract/sdk.TestAUnitOutlastsItsAgentAndIgnoresWhatItDoesNotKnow",
	"contract_version picks the major, by default the newest":      "schemas/spec.TestRules control.TestPlanWritesEveryDefaultAndChangesNothing",
	"events and webhooks share one envelope":                       "control.TestWebhooksAreSignedOrderedRetriedAndSuspended conformance/e2e.TestAReaderSeesEverySequenceOnceThroughKills",
	"what a pod does in /zaroz harms no other":                     "conformance/e2e.TestWhatAPodDoesInItsDirectoryHarmsNoOther",
	"the conformance suite checks each of the seven guarantees":    "conformance/e2e.TestTheSuitePassesOnThreeNodesAndPostgreSQL conformance/e2e.TestEachBrokenGuaranteeFailsItsCheck",
	"a program can be tried against the contract without any root": "conformance/e2e.TestAProgramRunsUnderTheContractWithoutRoot",
}

func TestEveryRequirementOfTheContractHasItsTest(t *testing.T) {
	for requirement, tests := range contractRequirements {
		requireTests(t, requirement, tests)
	}
}
