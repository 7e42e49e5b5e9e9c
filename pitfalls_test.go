package zero

import "testing"

// pitfalls maps what has gone wrong in other orchestrators, and what containerd and the kernel do unasked, to the tests that show Zero clear of it.
var pitfalls = map[string]string{
	// Pods
	"a program outruns its proxy, or a sidecar outlives the work": "conformance/e2e.TestContainersStartInOrderAndStopInReverse agent/pod.TestAnyHistoryKeepsOrderAndEndsClean",
	"a new agent makes serving pods unready":                      "conformance/e2e.TestPodsAreAdoptedWithTheirReadiness",
	"PID 1 neither reaps nor stops":                               "conformance/e2e.TestTheReaperReapsAndPassesSignalsOn conformance/e2e.TestALivenessFailureRestartsAndAForcedKillSaysWhy",
	"any exit with 137 is blamed on memory, or none is":           "conformance/e2e.TestAnOOMKillIsToldFromOtherKills",
	"probes use the node's CPU up":                                "agent/probe.TestHTTPAndTCPProbesRunNoCommand agent/probe.TestCommandsAreSpreadAndFewStartAtOnce",
	"a log outgrows its cap, or loses its follower":               "conformance/e2e.TestLogsHaveStreamsTimesAndACap runtime/logs.TestFollowingGoesOnAcrossRotationsAndRestarts",
	"collection takes an image that is running":                   "conformance/e2e.TestImagesArePulledFromARegistryAndCollected conformance/e2e.TestANodeSyncsWhatItUnpacksAndReportsALowDisk",
	"addresses and shims are left behind":                         "conformance/e2e.TestKillsAtAnyMomentLeakNothing conformance/faults.TestWhatAShortRunSeldomComesUpon runtime/containers.TestTheSweepKnowsAShimByItsSocket",
	"removing a folder empties what is mounted in it":             "volumes/files.TestRemoveNeverGoesThroughAMountOrALink",
	"a pod with other host IDs cannot read its volume":            "conformance/e2e.TestVolumesOutliveAllButTheirDeletion",
	"a crowd of pods with many layers stalls the node":            "conformance/e2e.TestManyPodsOfADeepImageStartInTurnAndShareItsLayers",
	"an owner past the pod's IDs fails without a word":            "conformance/e2e.TestAnImageWithIDsPastAPodsIsNamed",

	// Network
	"a pod is stopped while balancers still send to it":    "conformance/e2e.TestNoRequestFailsInARolloutAScaleDownOrADrain control/routing.TestStartsAndStopsWaitForTheNodesConcerned",
	"a tracked UDP flow goes on leading nowhere":           "agent/routes.TestUDPFlowsFollowTheBalancer",
	"musl cannot resolve what glibc can":                   "network/dns.TestRealResolvers",
	"full packets vanish on a narrow link":                 "agent/routes.TestASmallUnderlayCarriesFullSegments",
	"another firewall blocks pods, or flushes their rules": "agent/routes.TestBesideAnotherFirewall agent/routes.TestAFlushedTableFailsClosedAndIsRepaired",
	"two units hold one public port":                       "control.TestLeasesLastAndRunOut control.TestAPublicPortHasOneOwner",

	// Control
	"a dead node's stateful unit waits, unexplained":    "conformance/e2e.TestSilentReturningAndForgottenNodes control/reconcile.TestAStatefulUnitAndARunWaitUntilTheirNodeIsForgotten",
	"a fix queues behind the pod that it is to mend":    "control/reconcile.TestUnreadyOldPodsGoFirst control.TestStalledRolloutKeepsServingAndIsSuperseded",
	"a jump of the clock floods or ends a schedule":     "control/reconcile.TestAWrongClockCostsOneRunAndStopsNothing control/reconcile.TestRunsAreUniqueAndBounded",
	"nobody learns that a secret's old version is used": "control.TestSecretsInUseStay conformance/e2e.TestSecretsReachThePodAndNoDisk",
	"certificates run out":                              "conformance/e2e.TestSilentReturningAndForgottenNodes control.TestRenewalNeedsThePinnedKeyOfANodeThatIsNotForgotten",
	"a store fills its disk, and then cannot be opened": "control.TestControlStartsReadsAndDeletesOnAFullDisk control.TestEventsAreKeptWithinBoundsAndNeverSkip control/state.TestTheRecordIsBoundedAndReadAcrossPages",

	// Allocation
	"a unit stays allocated to a caller who never heard":  "control.TestAKeyGivesOneAllocationThroughRestartsAndAfterItsEnd",
	"claims and units do not pair off":                    "conformance/e2e.TestSixtyFourCallersNeverShareAUnit control/reconcile.TestARepeatedKeyThatWaitsIsAnsweredWithTheFirst",
	"a stop overtakes the work that a pod has just taken": "agent/pod.TestBusyAnAllocationAndAStopAreOrdered control/reconcile.TestProtectedUnitsGoLastAndHoldNoRolloutUp",
	"busy units keep an old revision in service":          "conformance/e2e.TestADrainWaitsForProtectedUnitsThroughRestarts control/reconcile.TestProtectedUnitsGoLastAndHoldNoRolloutUp",
	"the caller knows of an allocation before its pod":    "conformance/e2e.TestSixtyFourCallersNeverShareAUnit contract/dir.TestAnAllocationShowsOnlyBesideItsUserData",
	"readiness outlives the process that claimed it":      "conformance/e2e.TestAPodIsReadyOnlyOnceThisRunHasSaidSo",
	"callers who collide are told that the pool is empty": "control.TestCallersAtOnceAreRefusedOnlyOnceThePoolIsEmpty",
	"a missed delivery is lost for good":                  "conformance/e2e.TestAReaderSeesEverySequenceOnceThroughKills control.TestWebhooksAreSignedOrderedRetriedAndSuspended",

	// containerd and the kernel
	"containerd writes variables to disk":                    "conformance/e2e.TestSecretsReachThePodAndNoDisk",
	"an exit's event is not repeated for a late listener":    "conformance/e2e.TestAJobThatEndsUnseenKeepsItsResultAndNeverRunsAgain",
	"a new containerd forgets how tasks ended":               "conformance/e2e.TestAJobThatEndsUnseenKeepsItsResultAndNeverRunsAgain",
	"it loses containers whose shim's program has moved":     "conformance/e2e.TestTheTarballRunsAWorkloadAndIsUpgradedUnderIt conformance/e2e.TestKillsAtAnyMomentLeakNothing",
	"a shared shim exits under a creation":                   "runtime/containers.TestNoCreationRacesAShimsStartOrExit",
	"its own log files mix streams, and stop at an error":    "conformance/e2e.TestLogsHaveStreamsTimesAndACap runtime/logs.TestALogThatCannotBeWrittenBlocksNobody conformance/e2e.TestNginxRunsWithHostIDsOfItsOwnAndLeavesNothing",
	"an older runc is given no ID-mapped mount":              "conformance/e2e.TestVolumesOutliveAllButTheirDeletion",
	"unpacked layers are not synced":                         "conformance/e2e.TestANodeSyncsWhatItUnpacksAndReportsALowDisk",
	"inotify instances run out":                              "agent/host.TestTheInotifyLimitIsRaisedAndNeverLowered conformance/e2e.TestManyPodsOfADeepImageStartInTurnAndShareItsLayers",
	"a freeze outlasts its process, and discard frees space": "volumes/disk.TestAKillAtAnyStepLeavesTheOldDataOrTheNew volumes/disk.TestTheNextAgentThawsWhatNothingElseDid volumes/disk.TestNothingInAVolumeGivesItsSpaceBack volumes/disk.TestAnImageIsNeverAttachedTwice",
}

func TestEveryPitfallHasItsTest(t *testing.T) {
	for pitfall, tests := range pitfalls {
		requireTests(t, pitfall, tests)
	}
}
