package state

import (
	"fmt"

	"github.com/zero/zero/control/record"
	"github.com/zero/zero/schemas/api"
)

// keptOperations is how much history each name of a volume has.
const keptOperations = 1000

func operationPrefix(volumeKey string) string { return kindVolume + "/" + volumeKey + "/" }

func operationKey(volumeKey string, number int) string {
	return fmt.Sprintf("%s%010d", operationPrefix(volumeKey), number)
}

// NextOperation is the number that a volume's next operation will have.
func (v View) NextOperation(volumeKey string) int {
	return v.counters(kindVolume, volumeKey).Operations + 1
}

// RecordOperation writes an operation into a volume's history, and first numbers it if it is new.
func (tx *Tx) RecordOperation(volumeKey string, operation api.Operation) api.Operation {
	if operation.Number == 0 {
		operation.Number, operation.StartedAt = tx.NextOperation(volumeKey), tx.Now.UTC()
		Counters.Put(tx, countersKey(kindVolume, volumeKey), &record.Counters{Operations: operation.Number})
		if operation.Number > keptOperations {
			history.Add(tx, object{kind: kindOperation, key: operationKey(volumeKey, operation.Number-keptOperations)})
		}
	}
	history.Add(tx, object{kindOperation, operationKey(volumeKey, operation.Number), &operation})
	return operation
}

// ForgetOperations drops the history of a volume's name.
func (tx *Tx) ForgetOperations(volumeKey string) {
	last := tx.NextOperation(volumeKey) - 1
	for number := max(1, last-keptOperations+1); number <= last; number++ {
		history.Add(tx, object{kind: kindOperation, key: operationKey(volumeKey, number)})
	}
	Counters.Delete(tx, countersKey(kindVolume, volumeKey))
}

// ReadOperation reads an operation as it was last stored.
func ReadOperation(from Source, volumeKey string, number int) (api.Operation, error) {
	operation, err := get[api.Operation](from, kindOperation, operationKey(volumeKey, number))
	if err != nil {
		return api.Operation{}, err
	}
	return *operation, nil
}

// ReadOperations lists the operations on volumes of a name, oldest first.
func ReadOperations(from Source, volumeKey string) (operations []api.Operation, err error) {
	err = scan(from, kindOperation, operationPrefix(volumeKey), func(_ string, operation *api.Operation) error {
		operations = append(operations, *operation)
		return nil
	})
	return operations, err
}
